"""The only code that imports fairseq. `--user-dir espresso_ext` loads each module here.

fairseq reads the types of its config classes at run time, so these modules cannot postpone annotations.
"""
