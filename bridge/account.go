package bridge

// account holds what the tenant has learned of its identity and models. The zero value is ready.
type account struct{}
