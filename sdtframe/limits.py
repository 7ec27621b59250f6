"""Sizes past which a model is refused. docs/language.md states them."""

FILE_CHARACTERS = 200_000
NESTING = 60  # expressions inside expressions, as written
GRAPH_DEPTH = 120  # the same, with names replaced by their definitions
GRAPH_NODES = 200_000  # operations in one design, once families and comprehensions are written out
ELEMENTS = 1_000_000  # numbers in one vector or matrix
DATA_NUMBERS = 50_000_000  # numbers that a model reads from one table
DIMENSIONS = 4  # axes of one value
STATE_ELEMENTS = 100  # unknowns in one vector
UNKNOWNS = 400
REPEATS = 200  # blocks of one sample statement, and actions of one line
SET_MEMBERS = 10_000
DESIGNS = 10_000
PREDICTORS = 5_000
ROWS = 1_000_000_000
STAGES = 100_000
SAMPLE_NUMBERS = 50_000_000  # numbers in one sample that has to be held row by row
GRID_STATES = 2_000_000
CUBE_CELLS = 200_000_000
STREAMED_CELLS = 10_000_000_000  # of a cube that goes straight to a Zarr store
CHECKPOINT_BYTES = 5 * 2**30  # past this, the checkpoints that were used longest ago are removed
CHECKPOINT_DAYS = 60
DRAWS = 100_000_000
