"""Every use of another library's private names, each with its reason. Check them at each upgrade."""
