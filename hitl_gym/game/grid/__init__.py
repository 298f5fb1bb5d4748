"""The critic for up to three states: policy iteration on a grid."""
