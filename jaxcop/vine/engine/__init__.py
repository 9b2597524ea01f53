"""What evaluates a vine: tasks, their schedule, one machine, and its drivers."""
