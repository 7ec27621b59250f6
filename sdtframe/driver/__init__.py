"""The only loop: grid → tune ⇄ search → confirm on fresh draws → assemble."""
