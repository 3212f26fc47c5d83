"""Drawing images, measuring them, and training style LoRAs."""
