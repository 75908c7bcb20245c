// This module is the card that charts consumer lag. The brokers keep no history of lag, so the card opens on where
// the lag is now. Its other view shows the samples that the page has taken.

import { param, setParams } from "../lib/route.js";
import { barChart, chart } from "../ui/chart.js";
import { segmented } from "../ui/controls.js";
import { card } from "../ui/parts.js";
import { emptyPlaceholder, whenLoaded } from "../ui/states.js";

const LABEL = "Records behind";

/**
 * @param {string} title
 * @param {"topic" | "partition"} part what each bar stands for
 * @param {import("../lib/watch.js").Loaded<import("../ui/chart.js").Bar[]>} bars
 * @param {import("../api/history.js").Point[]} points the samples of the total lag
 */
export function lagCard(title, part, bars, points) {
  const view = param("lag") === "time" ? "time" : "";
  return card(title, segmented("View", [["", `By ${part}`], ["time", "Over time"]], view, (lag) => setParams({ lag })),
    whenLoaded(bars, (loaded) => {
      if (loaded.length === 0) return emptyPlaceholder("groups", "No lag", "Lag is the number of records that a consumer group has yet to read.");
      if (view === "") return barChart(LABEL, part, loaded);
      return points.length > 0
        ? chart(title, [{ label: LABEL, color: "lag", points }])
        : emptyPlaceholder("info", "Not known just now", "A partition has no leader, or has just changed it.");
    }));
}
