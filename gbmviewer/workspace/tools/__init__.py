"""Mouse tools. They receive points in millimetres, and return their graphics as polylines."""
