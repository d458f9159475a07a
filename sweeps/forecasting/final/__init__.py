"""The final forecast: which members, how wide its intervals, and how its errors run on from step to step."""
