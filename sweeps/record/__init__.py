"""What a sweep stores: its folder, its journal, and the state that the journal folds to."""
