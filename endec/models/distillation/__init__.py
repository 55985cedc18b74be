"""Feature distillation from a teacher model."""
