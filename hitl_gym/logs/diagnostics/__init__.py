"""Whether a plant explains some logs, and if not, why."""
