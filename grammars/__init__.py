"""The grammar of .sdt files."""
