import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from multi_quantization import JointCodebookLoss

from espresso_ext.acoustic.distillation import CodebookLoss, at_student_rate


@pytest.mark.parametrize("form", ["joint", "independent"])
def test_the_loss_is_that_of_the_reference_file(reference, form):
    stored = {name: torch.tensor(value) for name, value in np.load(reference / "mvq/codebook_loss.npz").items()}
    books, size, width = stored["linear2b_weight"].shape
    loss = CodebookLoss(width, books, size, form == "joint", hidden=16)
    loss.load_state_dict({name: stored[name] for name in loss.state_dict()})
    found = loss(stored["predictor"], stored["indexes"].long())
    assert found.item() == pytest.approx(stored[f"loss_{form}"].item(), rel=1e-5)


def test_the_joint_loss_and_its_gradient_are_icefalls():
    torch.manual_seed(0)
    theirs, ours = JointCodebookLoss(12, 4, 8, 16), CodebookLoss(12, 4, 16, True, hidden=8)
    ours.load_state_dict(theirs.state_dict())
    x, indexes = torch.randn(3, 7, 12, requires_grad=True), torch.randint(16, (3, 7, 4))
    indexes[1, 4:], indexes[2, 0, 2:] = -100, -100
    a, b = theirs(x, indexes), ours(x, indexes)
    a.backward()
    torch.testing.assert_close((b, torch.autograd.grad(b, x)[0]), (a, x.grad))


def test_a_student_at_half_the_rate_has_two_frames_as_one_target():
    codes = torch.arange(22).view(11, 2)
    assert torch.equal(at_student_rate(codes, 5, 0, 2), codes[:10].reshape(5, 4))
    assert at_student_rate(codes, 6, 0, 2)[-1].tolist() == [20, 21, -100, -100]


@given(st.integers(0, 40), st.integers(-9, 40), st.integers(1, 8), st.sampled_from([1, 2, 4]))
def test_each_frame_gets_the_codes_of_its_own_time(count, first, stride, teacher):
    """In ticks of 10 ms, with whole numbers."""
    found = at_student_rate(torch.arange(count)[:, None], 30, first / teacher, stride / teacher)
    for t, row in enumerate(found.tolist()):
        rows = [(first + t * stride) // teacher + i for i in range(-(-stride // teacher))]
        assert row == [each if 0 <= each < count else -100 for each in rows]
