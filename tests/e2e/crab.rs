//! CRAB and WMAgent, as their own source writes the ads.
