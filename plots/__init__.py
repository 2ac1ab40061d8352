"""Each study's figure and table, and the measured parts of the docs."""

from flashkernels.bench import style
from plots.looks import LOOKS

OURS = "flashkernels"
BUILD = f"{OURS}, build"  # of an index, whose searches are timed apart
NEW_MATCHER = f"{OURS}, new matcher"  # whose time includes preparing the dictionary

style.fix_looks(LOOKS)
