"""Plans runs, makes them, and builds the other experiments (ablation, forks, validation) out of them."""
