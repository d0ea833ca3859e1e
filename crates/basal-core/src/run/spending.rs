//! Model calls: each try is reserved in the commit that lets it leave, and settled from its answer.

use std::sync::Arc;

use super::Step;
use crate::journal::Record;
use crate::model::{self, Amount, Answer, ModelCall, Usage};
use crate::reply::Conclusion;
use crate::{Change, Failure, Json, Position};

impl Step<'_> {
    pub(super) fn reserve(&mut self, position: Position) -> Result<Arc<ModelCall>, Failure> {
        let journal = &self.live.journal;
        let (Some(grant), Some(talk)) =
            (&self.install.grants.manifest.llm, journal.talks.get(position))
        else {
            return Err(Failure::new("denied", "this build cannot go on with that conversation"));
        };
        let route = match journal.books.model(position) {
            None => model::route(self.models, grant)?,
            Some(name) => {
                let gone =
                    || format!("the model {name}, which this call began with, has left the config");
                let route = self.models.iter().find(|route| route.name == name);
                model::priced(
                    route.ok_or_else(|| Failure::new("model_unavailable", gone()))?,
                    grant,
                )?
            }
        };
        let max_output = talk.opening.max_output.unwrap_or(u32::MAX).min(grant.max_output);
        let most = Usage { input_tokens: talk.most_tokens, output_tokens: max_output.into() };
        let amount = route.price.unwrap_or_default().of(most);
        let hold =
            self.flow.spent.reserve(self.now.wall, grant, journal.books.spent, route, amount)?;
        let (opening, messages) = (talk.opening.clone(), talk.messages.clone());
        let call = ModelCall { model: hold.model.clone(), max_output, opening, messages };
        self.record(Record::Reserved { position, hold });
        self.out.changes.push(Change::FlowSaved(self.flow.clone()));
        Ok(Arc::new(call))
    }

    /// Settles a try from what its reply proves, and puts an answer as the script is to have it.
    pub(super) fn account(&mut self, position: Position, reply: Conclusion) -> Conclusion {
        let answer = match &reply {
            Conclusion::Final(Ok(answer)) => answer.read::<Answer>(),
            // Whatever the provider did with it, it may charge for.
            Conclusion::Unknown(_) => return reply,
            _ => {
                self.charge(position, Usage::default());
                return reply;
            }
        };
        let (Ok(mut answer), Some(talk)) = (answer, self.live.journal.talks.get(position)) else {
            return Conclusion::Unknown(Failure::new("model_failed", "the answer cannot be read"));
        };
        talk.resolve(position, &mut answer);
        answer.usd = answer.usage.and_then(|usage| self.charge(position, usage));
        Conclusion::Final(Json::parse(Json::of(&answer).text()).map_err(Failure::from))
    }

    /// Gives the cost in dollars, if the model has a price.
    fn charge(&mut self, position: Position, usage: Usage) -> Option<f64> {
        let hold = self.live.journal.books.open_hold(position)?;
        let (price, used): (_, Amount) = (hold.price, hold.price.unwrap_or_default().of(usage));
        self.flow.spent.settle(hold, used);
        self.record(Record::Settled { position, used });
        self.out.changes.push(Change::FlowSaved(self.flow.clone()));
        price.map(|_| model::usd(used.nano_usd))
    }
}
