"""What earlier releases stored: its migrations, and the code that only its weights still need."""
