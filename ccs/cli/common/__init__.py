"""What the commands share: options, output, and questions to the user."""
