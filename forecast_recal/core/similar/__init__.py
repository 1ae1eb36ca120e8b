"""The second rung: CKME across groups, on the errors of similar cases."""
