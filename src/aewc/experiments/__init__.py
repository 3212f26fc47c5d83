"""Work made of many runs: studies, the zoo and the demo, and the workers that share them."""
