# Add any argument of Lightning's Trainer with +, as in +trainer.gradient_clip_val=1.
{}
