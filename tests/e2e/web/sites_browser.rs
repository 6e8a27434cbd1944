//! The pages for sites in real Chromium. The steps are in `dashboards/web/tests`.
