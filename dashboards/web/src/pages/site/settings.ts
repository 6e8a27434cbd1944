// The query for the settings that a site's admins edit.

import { graphql, type ResultOf } from "../../api/graphql";

export const SETTINGS = graphql(`
  query SiteSettings($site: String!) {
    board(site: $site) {
      revisions {
        links
        pledges
        thresholds
        emissionFactors
      }
      links {
        label
        url
      }
      pledges {
        since
        hs23PerCore
        pledgedHs23
      }
      thresholds {
        metric
        statistic
        caution
        alert
        ofLimit
        partition
      }
      emissionFactors {
        since
        gramsPerKwh
        pue
      }
    }
  }
`);
export type Settings = ResultOf<typeof SETTINGS>["board"][number];
export type Lists = Omit<Settings, "revisions">;
