import type { ComponentChildren, VNode } from "preact";
import { useEffect, useState } from "preact/hooks";
import { useResource, useVhostNames } from "../api/resource";
import type { Paged } from "../api/types";
import { count } from "../format";
import { asShown, isTable, type Table as Pairs } from "../json";
import { setParameters, useParameter, withQuery } from "../route";
import { Select } from "./fields";
import { Name } from "./links";
import { Empty, Loaded } from "./Page";

const PAGE_SIZE = 50;
/** A table of so few rows needs no filter. */
const FEW = 5;
const TYPING_PAUSE_MS = 200;

export interface Column<T> {
  title: string;
  cell: (row: T) => ComponentChildren;
  /** The field that the broker sorts by. */
  sort?: string;
  /** `number` is set right and sorts downwards first; `minor` is left out on a phone. */
  style?: "number" | "minor" | "minor number" | "buttons";
}

interface Shape<T> {
  columns: (Column<T> | false)[];
  keyOf: (row: T) => string[];
  empty?: ComponentChildren;
}

export function Table<T>(
  props: Shape<T> & { rows: T[]; head?: (column: Column<T>) => VNode },
): VNode {
  const columns = props.columns.filter((column) => !!column);
  const head =
    props.head ?? ((column: Column<T>) => <Heading key={column.title} column={column} />);
  if (!props.rows.length) return <>{props.empty}</>;
  return (
    <div class="scroller">
      <table>
        <thead>
          <tr>{columns.map(head)}</tr>
        </thead>
        <tbody>
          {props.rows.map((row) => (
            <tr key={JSON.stringify(props.keyOf(row))}>
              {columns.map((column) => (
                <td key={column.title} class={column.style}>
                  {column.cell(row)}
                </td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
    </div>
  );
}

function Heading<T>({ column }: { column: Column<T> }): VNode {
  return (
    <th scope="col" class={column.style}>
      <span>{column.title}</span>
    </th>
  );
}

function SortingHeading<T>({ column, prefix }: { column: Column<T>; prefix: string }): VNode {
  const sort = useParameter(`${prefix}sort`);
  if (!column.sort) return <Heading column={column} />;
  const [up, down] = [column.sort, `-${column.sort}`];
  const [first, second] = column.style?.includes("number") ? [down, up] : [up, down];
  const turn = (): void =>
    setParameters({ [`${prefix}sort`]: sort === first ? second : first, [`${prefix}page`]: null });
  return (
    <th
      scope="col"
      class={column.style}
      aria-sort={sort === up ? "ascending" : sort === down ? "descending" : undefined}
    >
      <button onClick={turn}>{column.title}</button>
    </th>
  );
}

export function Filter(props: { prefix: string; hint: string; isPlain?: boolean }): VNode {
  const { prefix, hint, isPlain } = props;
  const [filter, isPattern] = [useParameter(`${prefix}filter`), !!useParameter(`${prefix}regex`)];
  const [typed, setTyped] = useState(filter);
  useEffect(() => setTyped(filter), [filter]);
  useEffect(() => {
    if (typed === filter) return;
    const apply = (): void =>
      setParameters({ [`${prefix}filter`]: typed, [`${prefix}page`]: null });
    const timer = setTimeout(apply, TYPING_PAUSE_MS);
    return () => clearTimeout(timer);
  }, [typed, filter, prefix]);
  return (
    <>
      <input
        type="search"
        aria-label={hint}
        placeholder={hint}
        value={typed}
        onInput={(event) => setTyped(event.currentTarget.value)}
      />
      <label class="check" hidden={isPlain}>
        <input
          type="checkbox"
          checked={isPattern}
          onChange={() => setParameters({ [`${prefix}regex`]: isPattern ? null : "on" })}
        />
        Regex
      </label>
    </>
  );
}

export function VhostFilter(): VNode | null {
  const [vhost, names] = [useParameter("vhost"), useVhostNames() ?? []];
  if (names.length < 2 && !vhost) return null;
  const pick = (vhost: string): void => setParameters({ vhost, page: null });
  return <Select label="Vhost" value={vhost} choices={[["", "All"], ...names]} onPick={pick} />;
}

function Pager({ page, prefix }: { page: Paged<unknown>; prefix: string }): VNode | null {
  if (page.page_count < 2) return null;
  const first = (page.page - 1) * PAGE_SIZE;
  const turn = (label: string, to: number): VNode => (
    <button
      class="small"
      disabled={to === page.page || to < 1 || to > page.page_count}
      onClick={() => setParameters({ [`${prefix}page`]: to })}
    >
      {label}
    </button>
  );
  return (
    <div class="pager">
      <span>
        {count(first + 1)}–{count(first + page.items.length)} of {count(page.filtered_count)}
      </span>
      {turn("First", 1)}
      {turn("Previous", page.page - 1)}
      {turn("Next", page.page + 1)}
      {turn("Last", page.page_count)}
    </div>
  );
}

interface PagedProps<T> extends Shape<T> {
  path: string;
  filterHint?: string;
  tools?: ComponentChildren;
  /** Shown if the path leads to nothing. */
  absent?: VNode;
  /** The prefix of the table's parameters in the address, on a page that has several tables. */
  prefix?: string;
}

/** The broker filters, sorts and cuts, so the work here is the same for any number of rows. */
export function PagedTable<T>(props: PagedProps<T>): VNode {
  const {
    path,
    prefix = "",
    filterHint = "Filter by name",
    tools,
    empty,
    absent,
    ...shape
  } = props;
  const [sort, filter] = [useParameter(`${prefix}sort`), useParameter(`${prefix}filter`)];
  const resource = useResource<Paged<T>>(
    withQuery(path, {
      paged: "true",
      page: useParameter(`${prefix}page`) || 1,
      page_size: PAGE_SIZE,
      name: filter,
      use_regex: useParameter(`${prefix}regex`) && "true",
      sort: sort.replace(/^-/, ""),
      sort_reverse: sort.startsWith("-") ? "true" : null,
    }),
  );
  const isPastTheEnd = resource.error?.code === "page_out_of_range";
  useEffect(() => {
    if (isPastTheEnd) setParameters({ [`${prefix}page`]: null });
  }, [isPastTheEnd, prefix]);

  const [hasFilter, setHasFilter] = useState(!!tools);
  const isLong = !!filter || (resource.data?.total_count ?? 0) > FEW;
  useEffect(() => setHasFilter((had) => had || isLong), [isLong]);

  const noMatch = <Empty title="Nothing matches">Change or clear the filter to see more.</Empty>;
  return (
    <div class="listing">
      {hasFilter && (
        <div class="toolbar">
          <Filter prefix={prefix} hint={filterHint} />
          {tools}
        </div>
      )}
      <Loaded from={resource} absent={absent}>
        {(page) => (
          <>
            <Table
              {...shape}
              rows={page.items}
              empty={page.total_count ? noMatch : empty}
              head={(column) => (
                <SortingHeading key={column.title} column={column} prefix={prefix} />
              )}
            />
            <Pager page={page} prefix={prefix} />
          </>
        )}
      </Loaded>
    </div>
  );
}

/** An AMQP table, an entry to a line. */
export function Entries({ of }: { of: Pairs }): VNode | null {
  const entries = Object.entries(of);
  if (!entries.length) return null;
  return (
    <ul class="entries">
      {entries.map(([key, value]) => (
        <li key={key}>
          <span>
            <Name text={key} />:
          </span>{" "}
          {isTable(value) && Object.keys(value).length ? (
            <Entries of={value} />
          ) : (
            <Name text={asShown(value)} />
          )}
        </li>
      ))}
    </ul>
  );
}
