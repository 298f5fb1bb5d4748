"""How often predicted sets hold on logs that they were not fitted on."""
