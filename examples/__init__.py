"""The examples, installed as sdtframe.examples so that `sdt new` can copy them."""
