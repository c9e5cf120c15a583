"""Points, the one distance, exact sums, copies, components, and the door for input."""
