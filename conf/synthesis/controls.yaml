# The generators that take seconds and need no extra.
generators: [sampler, steered, screened, paper, duplicates, class_weights, smote]
