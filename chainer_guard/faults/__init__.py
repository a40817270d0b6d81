"""What goes wrong: the fault catalogue, log reading and the journal."""
