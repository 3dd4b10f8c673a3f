"""Steps that compute what the plain one does in less time, and the rules for when they may be taken."""
