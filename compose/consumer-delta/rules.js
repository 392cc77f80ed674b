// Replayed changes pass here. Add a rule for each cache or index of the replica's stack.
export default [];
