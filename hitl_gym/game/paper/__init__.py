"""The game paper's own critic, its learning law and its Algorithm 1."""
