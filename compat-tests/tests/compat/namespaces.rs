//! Namespaces keep applications apart, in both protocols.
