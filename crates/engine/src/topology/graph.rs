//! Graphs, whole and distributed.

use super::Topology;
use crate::{Comm, Engine, Result, ensure, error};

/// A graph as lists of neighbours, one after the other.
#[derive(Clone, Debug)]
pub struct Graph {
    /// Where the list of each node ends.
    pub index: Vec<i32>,
    /// The lists.
    pub edges: Vec<i32>,
}

impl Graph {
    /// Checks a graph. `edges` is asked for as many as `index` says that there are.
    pub fn new<'a>(index: &[i32], edges: impl FnOnce(usize) -> Result<&'a [i32]>) -> Result<Self> {
        ensure!(
            [0].iter().chain(index).is_sorted(),
            Arg,
            "the entries of index must not be negative or fall"
        );
        let (edges, nodes) = (edges(index.last().map_or(0, |&end| end as usize))?, index.len());
        ensure!(
            edges.iter().all(|&to| (to as usize) < nodes),
            Topology,
            "edges must lead to the {nodes} nodes"
        );
        Ok(Self { index: index.to_vec(), edges: edges.to_vec() })
    }

    /// The neighbours of a node.
    pub fn neighbours(&self, rank: i32) -> Result<&[i32]> {
        let nodes = self.index.len();
        ensure!((rank as usize) < nodes, Rank, "rank is {rank}, and the graph has {nodes} nodes");
        let start = if rank == 0 { 0 } else { self.index[rank as usize - 1] };
        Ok(&self.edges[start as usize..self.index[rank as usize] as usize])
    }
}

/// One end of an edge.
#[derive(Clone, Copy, Debug)]
pub struct Edge {
    /// The rank at that end.
    pub rank: i32,
    /// The edge's weight; 1 if the graph has none.
    pub weight: i32,
}

/// The edges of one rank.
#[derive(Clone, Debug)]
pub struct DistGraph {
    /// Where those that end here begin.
    pub sources: Vec<Edge>,
    /// Where those that begin here end.
    pub destinations: Vec<Edge>,
    /// Whether the program gave weights.
    pub weighted: bool,
}

impl Comm {
    /// Its graph.
    pub fn graph(&self) -> Result<&Graph> {
        match self.topology() {
            Some(Topology::Graph(graph)) => Ok(graph),
            _ => Err(error!(Topology, "comm has no graph topology; make one with MPI_Graph_create")),
        }
    }

    /// This rank's part of its distributed graph.
    pub fn dist_graph(&self) -> Result<&DistGraph> {
        match self.topology() {
            Some(Topology::DistGraph(graph)) => Ok(graph),
            _ => Err(error!(Topology, "comm has no distributed graph; make one with MPI_Dist_graph_create")),
        }
    }

    fn check_edge(&self, &Edge { rank, weight }: &Edge) -> Result {
        ensure!(weight >= 0, Arg, "a weight is {weight}, and must not be negative");
        self.group().member(rank, "an end of an edge").map(drop)
    }

    /// A communicator in which this rank has the edges of `graph`.
    pub fn with_edges(&self, engine: &Engine, graph: DistGraph) -> Result<Option<Self>> {
        graph.sources.iter().chain(&graph.destinations).try_for_each(|edge| self.check_edge(edge))?;
        self.arrange(engine, self.size(), Topology::DistGraph(graph))
    }

    /// Tells both ends of each of `edges`, a source and its edge, and returns what this rank is told.
    pub fn distribute(&self, engine: &Engine, edges: &[(i32, Edge)], weighted: bool) -> Result<DistGraph> {
        const OUTGOING: i32 = 1;
        self.require_intra()?;
        let mut notes = vec![Vec::new(); self.size()];
        for &(source, Edge { rank, weight }) in edges {
            [source, rank].into_iter().try_for_each(|rank| self.check_edge(&Edge { rank, weight }))?;
            notes[source as usize].push([OUTGOING, rank, weight]);
            notes[rank as usize].push([0, source, weight]);
        }
        let mut graph = DistGraph { sources: Vec::new(), destinations: Vec::new(), weighted };
        for [direction, rank, weight] in engine.exchange(self.team(), notes)?.concat() {
            let edges = if direction == OUTGOING { &mut graph.destinations } else { &mut graph.sources };
            edges.push(Edge { rank, weight });
        }
        Ok(graph)
    }
}
