"""The networks with their front ends and losses; checkpoints and devices."""
