"""Plain numpy models that the engines are checked against. They share no arithmetic with them."""
