"""The stage that learns across groups: one small network that corrects every local forecast."""
