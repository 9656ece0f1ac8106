"""The web page. The server draws HTML from the views' shared state, and a small script keeps it current."""
