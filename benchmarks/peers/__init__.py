"""What the processor is compared with."""
