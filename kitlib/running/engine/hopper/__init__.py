"""What compute capability 9.0 added: clusters, bulk copies, warpgroup products and dependent launches."""
