recipe: steered
