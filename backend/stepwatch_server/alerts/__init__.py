"""What happens once a rule has spoken: incidents, silences and notifications."""
