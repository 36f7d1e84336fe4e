"""Cox proportional hazards regression with soft cluster membership."""
