"""From what a run found to the rows of a Case: frozen facts, then suppressions, then wording, then rows."""
