"""The risk function, the plan for computing it, and the engines."""
