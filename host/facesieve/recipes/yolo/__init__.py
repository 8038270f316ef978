"""REP-YOLO: a face detector whose RepVGG backbone folds into plain convolutions."""
