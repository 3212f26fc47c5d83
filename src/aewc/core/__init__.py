"""What every job uses: errors, progress bars, plug-ins, and how settings are declared."""
