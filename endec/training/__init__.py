"""Training. A run passes through launch, runner, trainer_factory, model_factory, fit, checkpointer and finalize."""
