"""The package's imports. The order of its folders is checked by lint-imports."""

from graphlib import TopologicalSorter

import grimp


def test_no_modules_import_each_other_in_a_circle():
    """Imports inside functions and under TYPE_CHECKING count too. A CycleError lists the circle."""
    graph = grimp.build_graph("espresso_ext", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    order = list(TopologicalSorter(imports).static_order())
    assert order.index("espresso_ext.data.audio") < order.index("espresso_ext.data.datadir")
