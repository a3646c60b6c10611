//! The recipe for half messages in the manual, with the official clients and a real database.
