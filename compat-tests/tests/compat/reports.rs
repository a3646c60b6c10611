//! What operators are told about classic consumers.
