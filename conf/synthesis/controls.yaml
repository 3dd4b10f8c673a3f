# The generators that take seconds and need no extra.
generators: [steered, screened, paper, duplicates, class_weights, smote]
