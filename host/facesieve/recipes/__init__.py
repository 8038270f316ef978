"""Published methods. Each trains from a data set's usual layout and exports a model folder."""
